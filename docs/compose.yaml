# Serves what `oto export jpeg-fast models/oto` wrote. Copy this file beside models/ and run `docker compose up`.
services:
  oto:
    image: tensorflow/serving
    init: true # Or the server does not get the signal to stop.
    # The server has no authentication, so only this machine may reach it.
    ports:
      - "127.0.0.1:8500:8500" # gRPC
      - "127.0.0.1:8501:8501" # REST
    volumes:
      - ./models/oto:/models/oto:ro
    command:
      - --model_config_file=/models/oto/models.config
      - --rest_api_timeout_in_ms=300000
      - --enable_batching=true
      - --batching_parameters_file=/models/oto/batching.config
    restart: unless-stopped
