<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>txrocket</groupId>
    <artifactId>interop</artifactId>
    <version>0</version>
  </parent>
  <artifactId>client-otel-4.9.7</artifactId>
  <description>Client 4.9.7 with OpenTelemetry's own instrumentation of it.</description>

  <dependencies>
    <dependency>
      <groupId>txrocket</groupId>
      <artifactId>client-4.9.7</artifactId>
      <version>0</version>
    </dependency>
    <dependency>
      <groupId>io.opentelemetry.instrumentation</groupId>
      <artifactId>opentelemetry-rocketmq-client-4.8</artifactId>
      <version>2.16.0-alpha</version>
    </dependency>
    <dependency>
      <groupId>io.opentelemetry</groupId>
      <artifactId>opentelemetry-sdk</artifactId>
      <version>1.50.0</version>
    </dependency>
  </dependencies>
</project>
