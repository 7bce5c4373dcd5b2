# Takes the place of an Ollama container: the same port, models and variables.
# Stop that one, find its volume with `docker volume ls`, and run
#
#   OLLAMA_VOLUME=NAME docker compose -f deploy/compose.yaml up -d --build

name: motley

services:
  motley:
    image: motley
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        CUDA_TARGETS: ${CUDA_TARGETS:-all} # 60 for P100s alone builds much sooner.
    restart: unless-stopped
    ports:
      - "11434:11434"
    networks:
      default:
        aliases: [ollama] # For services in this file that call http://ollama:11434.
    environment:
      OLLAMA_HOST: "0.0.0.0"
      OLLAMA_MODELS: /ollama/models
      OLLAMA_KEEP_ALIVE: "-1"
      OLLAMA_MAX_LOADED_MODELS: "1"
      OLLAMA_NUM_PARALLEL: "1"
      OLLAMA_FLASH_ATTENTION: "1"
      OLLAMA_KV_CACHE_TYPE: q4_0
      OLLAMA_CONTEXT_LENGTH: "16384"
      OLLAMA_SCHED_SPREAD: "1"
      MOTLEY_DRAIN_TIMEOUT: "30"
      LLAMA_API_KEY: # The shell's. Without one, whoever reaches the port may use it.
    volumes:
      - ollama:/ollama:ro # What Ollama had at /root/.ollama; a folder will do too.
      - motley:/var/lib/motley # What motley pulls itself.
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    shm_size: 1g # For NCCL.
    ulimits:
      memlock: -1
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 45s # Beyond MOTLEY_DRAIN_TIMEOUT.
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:11434/health"]
      interval: 30s
      start_period: 5m

volumes:
  ollama:
    external: true
    name: ${OLLAMA_VOLUME:-ollama}
  motley:
