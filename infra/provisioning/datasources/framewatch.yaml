{
 "apiVersion": 1,
 "datasources": [
  {
   "uid": "framewatch-prometheus",
   "name": "Framewatch",
   "type": "prometheus",
   "access": "proxy",
   "url": "http://prometheus:9090",
   "jsonData": {
    "timeInterval": "15s"
   }
  }
 ]
}
