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
     }
    },
    {
     "uid": "framewatch-missing",
     "title": "No worker",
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
        "expr": "absent(framewatch_healthy{monitor=\"camera\"}) or absent(framewatch_healthy{monitor=\"fod\"}) or absent(framewatch_healthy{monitor=\"drift\"})",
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
      "summary": "No {{ $labels.monitor }} worker is scraped"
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
     }
    },
    {
     "uid": "framewatch-lag",
     "title": "Falling behind",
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
        "expr": "sum by (monitor) (framewatch_lag_records) > 10000",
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
      "summary": "Add {{ $labels.monitor }} workers"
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
     }
    }
   ]
  }
 ]
}
