{
 "apiVersion": 1,
 "groups": [
  {
   "orgId": 1,
   "name": "framewatch",
   "folder": "Framewatch",
   "interval": "30s",
   "rules": [
    {
     "uid": "framewatch-camera",
     "title": "Camera fault",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "max by (source, kind) (framewatch_open_incidents{monitor=\"camera\"})",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "1m",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "critical"
     },
     "annotations": {
      "summary": "{{ $labels.source }}: {{ $labels.kind }}"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-debris",
     "title": "Debris",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "max by (source, kind) (framewatch_open_incidents{monitor=\"fod\"})",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "0s",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "critical"
     },
     "annotations": {
      "summary": "Debris in view of {{ $labels.source }}"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-drift",
     "title": "Drift",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "max by (source, kind) (framewatch_open_incidents{monitor=\"drift\"})",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "5m",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "warning"
     },
     "annotations": {
      "summary": "{{ $labels.source }} has drifted"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-accuracy",
     "title": "Accuracy at risk",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "max by (scope, source) (framewatch_drift_expected_ap_drop) > 0.1",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "5m",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "warning"
     },
     "annotations": {
      "summary": "The detector is expected to lose more than 0.1 AP on {{ $labels.source }}"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-unreachable",
     "title": "Source not reachable",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "1 - framewatch_reader_connected > 0",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "2m",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "critical"
     },
     "annotations": {
      "summary": "{{ $labels.camera }} cannot be read"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-coverage-missing",
     "title": "No coverage metrics",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "absent(framewatch_broker_up) or absent(framewatch_monitor_up)",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "2m",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "critical"
     },
     "annotations": {
      "summary": "Coverage is unknown: the console is down, its metrics port is not scraped, or it expects no monitor"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-broker",
     "title": "Broker not reachable",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "1 - min(framewatch_broker_up) > 0",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "30s",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "critical"
     },
     "annotations": {
      "summary": "The console cannot reach Kafka"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-down",
     "title": "Monitor down",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "1 - min by (monitor) (framewatch_monitor_up) > 0 unless on () framewatch_broker_up == 0",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "30s",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "critical"
     },
     "annotations": {
      "summary": "The {{ $labels.monitor }} monitor has partitions without a worker"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-lag",
     "title": "Monitor behind",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "1 - min by (monitor) (framewatch_monitor_covered) > 0 and on (monitor) min by (monitor) (framewatch_monitor_up) == 1",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "0s",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "critical"
     },
     "annotations": {
      "summary": "The {{ $labels.monitor }} monitor's lag exceeds coverage.max_lag_seconds; add workers"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-unchecked",
     "title": "Camera unchecked",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "1 - min by (camera, monitor) (framewatch_camera_checked) > 0 unless on (monitor) min by (monitor) (framewatch_monitor_covered) == 0",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "1m",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "critical"
     },
     "annotations": {
      "summary": "The {{ $labels.monitor }} monitor has not checked {{ $labels.camera }} recently"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-missing",
     "title": "Worker not scraped",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "min by (monitor) (framewatch_monitor_up) == 1 unless on (monitor) framewatch_healthy",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "2m",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "critical"
     },
     "annotations": {
      "summary": "The {{ $labels.monitor }} monitor is running, but none of its workers is scraped"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-stalled",
     "title": "Worker stalled",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "1 - framewatch_healthy > 0",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "1m",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "critical"
     },
     "annotations": {
      "summary": "{{ $labels.instance }} makes no progress"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-held",
     "title": "Notifications held",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "sum(framewatch_notifications_held) > 0",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "0s",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "critical"
     },
     "annotations": {
      "summary": "The forwarder holds notifications that it could not deliver"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-delayed",
     "title": "Notifications delayed",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "max(framewatch_notifications_oldest_seconds) > 300 unless on () framewatch_notifications_held > 0",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "0s",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "critical"
     },
     "annotations": {
      "summary": "A notification has been queued for more than 300 s"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-forwarder",
     "title": "Forwarder missing",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "absent(framewatch_notifications_queued) and on () max_over_time(framewatch_notifications_queued[1d])",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "2m",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "critical"
     },
     "annotations": {
      "summary": "The notification forwarder has stopped, or is no longer scraped"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-dead-letters",
     "title": "Records refused",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "sum by (monitor) (increase(framewatch_dead_letters_total[10m])) > 0",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "10m",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "warning"
     },
     "annotations": {
      "summary": "The {{ $labels.monitor }} workers write dead letters"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-dropped",
     "title": "Frames dropped",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "sum(increase(framewatch_reader_dropped_frames_total[5m])) > 0",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "0s",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "warning"
     },
     "annotations": {
      "summary": "Live frames were dropped, because the broker did not take them in time"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    },
    {
     "uid": "framewatch-model",
     "title": "Model refused",
     "condition": "B",
     "data": [
      {
       "refId": "A",
       "datasourceUid": "framewatch-prometheus",
       "relativeTimeRange": {
        "from": 600,
        "to": 0
       },
       "model": {
        "refId": "A",
        "datasource": {
         "type": "prometheus",
         "uid": "framewatch-prometheus"
        },
        "expr": "max by (monitor) (framewatch_models_refused) > 0",
        "instant": true,
        "range": false
       }
      },
      {
       "refId": "B",
       "datasourceUid": "__expr__",
       "relativeTimeRange": {
        "from": 0,
        "to": 0
       },
       "model": {
        "refId": "B",
        "type": "math",
        "expression": "$A > 0"
       }
      }
     ],
     "for": "0s",
     "noDataState": "OK",
     "execErrState": "Error",
     "labels": {
      "severity": "warning"
     },
     "annotations": {
      "summary": "A {{ $labels.monitor }} worker kept its old model"
     },
     "notification_settings": {
      "receiver": "Framewatch"
     }
    }
   ]
  }
 ],
 "contactPoints": [
  {
   "orgId": 1,
   "name": "Framewatch",
   "receivers": [
    {
     "uid": "framewatch-webhook",
     "type": "webhook",
     "settings": {
      "url": "$GRAFANA_WEBHOOK_URL"
     }
    }
   ]
  }
 ]
}
