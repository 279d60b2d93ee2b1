FROM python:3.11-slim
COPY . /src
RUN pip install --no-cache-dir -c /src/constraints.txt /src \
    && rm -r /src \
    && useradd --create-home --uid 1000 graphkiln \
    && install -d -o graphkiln /data /broker
USER graphkiln
ENV GRAPHKILN_DATA_DIR=/data
ENTRYPOINT ["graphkiln"]
