# The secrets come from .env: see docs/operations.md.

x-spanloop: &spanloop
  build: .
  restart: unless-stopped
  init: true
  environment:
    LABEL_STUDIO_URL: http://label-studio:8080
    LABEL_STUDIO_API_KEY: ${LABEL_STUDIO_API_KEY:?set it in .env, 40 characters at most}
    REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    SPANLOOP_STUDIO_PUBLIC_URL: ${SPANLOOP_STUDIO_PUBLIC_URL:-http://localhost:8080}
    SPANLOOP_USER: spanloop
    SPANLOOP_PASSWORD: ${SPANLOOP_PASSWORD:?set it in .env}
    SPANLOOP_ENCODER: ${SPANLOOP_ENCODER:-}
  volumes:
    - spanloop:/data
  depends_on:
    redis:
      condition: service_healthy

services:
  label-studio:
    image: heartexlabs/label-studio:1.23.2
    restart: unless-stopped
    ports:
      - 127.0.0.1:8080:8080
    environment:
      # These four take effect only on the first start.
      LABEL_STUDIO_USERNAME: ${LABEL_STUDIO_USERNAME:?set it in .env, as an email address}
      LABEL_STUDIO_PASSWORD: ${LABEL_STUDIO_PASSWORD:?set it in .env}
      LABEL_STUDIO_USER_TOKEN: ${LABEL_STUDIO_API_KEY:?set it in .env, 40 characters at most}
      LABEL_STUDIO_ENABLE_LEGACY_API_TOKEN: "true"
      LABEL_STUDIO_DISABLE_SIGNUP_WITHOUT_LINK: "true"
      # Label Studio calls a private address only with both of these off.
      ML_BLOCK_LOCAL_IP: "false"
      SSRF_PROTECTION_ENABLED: "false"
      COLLECT_ANALYTICS: "false"
      SENTRY_DSN: ""
      FRONTEND_SENTRY_DSN: ""
      LATEST_VERSION_CHECK: "false"
      FEATURE_FLAGS_OFFLINE: "true"
      CONVERTER_DOWNLOAD_RESOURCES: "false"
    volumes:
      - label-studio:/label-studio/data

  backend:
    <<: *spanloop
    ports:
      - 127.0.0.1:9090:9090
    networks:
      default:
        # Label Studio makes no webhook for a host name without a dot.
        aliases: [backend.internal]

  worker:
    <<: *spanloop
    command: [spanloop, worker]
    healthcheck:
      disable: true

  # No volume: Redis holds only jobs, and the backend sends again those that are lost.
  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

volumes:
  label-studio:
  spanloop:
