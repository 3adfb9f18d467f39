# A scheduler, workers and an S3 server on one machine. Nothing is published beyond its loopback.
#   segdask certificates -o deploy/certificates
#   export AWS_ACCESS_KEY_ID=segdask AWS_SECRET_ACCESS_KEY=$(openssl rand -hex 16) USER_ID=$(id -u)
#   DATA=/path/to/data docker compose -f deploy/compose.yaml up --detach --scale worker=4
#   docker compose -f deploy/compose.yaml run client \
#       ingest /data/images -o s3://segdask/images.zarr --scheduler tls://scheduler:8786
x-member: &member
  image: segdask
  build: { context: .., dockerfile: deploy/Dockerfile }
  user: "${USER_ID:-1000}" # the owner of the certificates
  environment:
    HOME: /tmp
    SEGDASK_CERTIFICATES: /certificates
    AWS_ENDPOINT_URL: http://s3:9000
    AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose a user name for the S3 server}
    AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a password for the S3 server}
    AWS_EC2_METADATA_DISABLED: "true"
  volumes:
    - ./certificates:/certificates:ro
    - ${DATA:-.}:/data:ro

services:
  s3:
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    entrypoint: [sh, -c]
    command: ["mkdir -p /storage/segdask && exec minio server /storage --address :9000"]
    environment:
      MINIO_ROOT_USER: ${AWS_ACCESS_KEY_ID}
      MINIO_ROOT_PASSWORD: ${AWS_SECRET_ACCESS_KEY}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: [storage:/storage]
  scheduler:
    <<: *member
    command: [segdask, scheduler, --host, scheduler]
  worker:
    <<: *member
    command: [segdask, worker, "tls://scheduler:8786", --workers, "1"]
    depends_on: [scheduler, s3]
    restart: unless-stopped
  client:
    <<: *member
    entrypoint: [segdask]
    profiles: [client]

volumes:
  storage:
