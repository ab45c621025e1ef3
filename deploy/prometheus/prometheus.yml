rule_files:
  - alerts.yml

scrape_configs:
  - job_name: runyard
    scrape_interval: 15s
    authorization:
      # Holds RUNYARD_API_TOKEN.
      credentials_file: runyard-token
    static_configs:
      # Every gateway reports the whole fleet, so any one will do. Under Compose it is gateway:8700.
      - targets: ["runyard-gateway.runyard:8700"]
