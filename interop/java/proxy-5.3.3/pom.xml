<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>txrocket</groupId>
    <artifactId>interop</artifactId>
    <version>0</version>
  </parent>
  <artifactId>proxy-5.3.3</artifactId>
  <description>Apache's gRPC proxy, which can run a broker in its own JVM.</description>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-proxy</artifactId>
      <version>5.3.3</version>
    </dependency>
  </dependencies>
</project>
