<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>txrocket</groupId>
    <artifactId>interop</artifactId>
    <version>0</version>
  </parent>
  <artifactId>sdk-5.2.2</artifactId>
  <description>The gRPC SDK. The remoting module is here for the driver and TimedRun.</description>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-client-java</artifactId>
      <version>5.2.2</version>
    </dependency>
    <dependency>
      <groupId>txrocket</groupId>
      <artifactId>client-4.9.7</artifactId>
      <version>0</version>
    </dependency>
  </dependencies>
</project>
