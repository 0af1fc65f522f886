{
 "apiVersion": 1,
 "providers": [
  {
   "name": "framewatch",
   "type": "file",
   "folder": "Framewatch",
   "options": {
    "path": "/etc/grafana/provisioning/dashboards/framewatch"
   }
  }
 ]
}
