# For compose.yaml.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: hallusweep
    # Docker's DNS gives an address for each replica.
    dns_sd_configs:
      - {names: [coordinator, worker], type: A, port: 9464, refresh_interval: 10s}
