# For docker-compose.yml. A service's name gives the address of each of its replicas.
global:
  scrape_interval: 15s
scrape_configs:
  - job_name: framewatch
    dns_sd_configs:
      - { names: [camera], type: A, port: 9461 }
      - { names: [fod], type: A, port: 9462 }
      - { names: [drift], type: A, port: 9463 }
      - { names: [cameras], type: A, port: 9464 }
      - { names: [webhook], type: A, port: 9465 }
  - job_name: framewatch-coverage
    dns_sd_configs:
      - { names: [console], type: A, port: 9466 }
