# Default `airflow:` settings for every config in this directory and its subdirectories.
airflow:
  tags: [example]
  retry_delay: 30s
