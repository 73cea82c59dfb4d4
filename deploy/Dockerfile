# From the top of the checkout: docker build -f deploy/Dockerfile -t txrocket .

FROM python:3.11-bookworm AS build
COPY . /src
# pip would go on without the compiled loops, so importing them makes that an error. twistd's first
# run writes its list of plugins, which the server's user could not.
RUN python -m venv /opt/txrocket \
    && /opt/txrocket/bin/pip install --no-cache-dir /src \
    && /opt/txrocket/bin/python -c "import txrocket.loops.compiled, txrocket.runtime.many_files_compiled" \
    && /opt/txrocket/bin/twistd --help > /dev/null

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/txrocket txrocket
COPY --from=build /opt/txrocket /opt/txrocket
ENV PATH=/opt/txrocket/bin:$PATH \
    TXROCKET_BIND_ADDRESS=0.0.0.0 \
    TXROCKET_METRICS_PORT=5557
USER 10001:10001
# Both servers keep their data below the working folder.
WORKDIR /var/lib/txrocket
VOLUME /var/lib/txrocket
EXPOSE 5557 8080 8081 9876 10909 10911
HEALTHCHECK --interval=5s --start-period=5m \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['TXROCKET_METRICS_PORT'])); c.request('GET', '/ready'); r = c.getresponse(); print(r.read().decode()); exit(r.status != 200)"]
CMD ["txrocket", "up"]
