# A name server, a broker and the console for development, open to this machine only:
#   docker compose -f deploy/compose.yaml up --wait
name: txrocket

services:
  txrocket:
    build: {context: .., dockerfile: deploy/Dockerfile}
    image: txrocket
    # For clients in other containers of this network, set ADVERTISE=txrocket.
    command: [txrocket, up, --advertise, "${ADVERTISE:-127.0.0.1}"]
    environment:
      # Without a password the console would listen only inside the container.
      TXROCKET_CONSOLE_PASSWORD: ${CONSOLE_PASSWORD:-txrocket}
    ports:
      - 127.0.0.1:9876:9876
      - 127.0.0.1:10909:10909
      - 127.0.0.1:10911:10911
      - 127.0.0.1:8080:8080
      - 127.0.0.1:8081:8081
    volumes: ["data:/var/lib/txrocket"]

volumes:
  data:
