<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>txrocket</groupId>
    <artifactId>interop</artifactId>
    <version>0</version>
  </parent>
  <artifactId>apache-5.3.3</artifactId>
  <description>Apache's own name server and broker.</description>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-namesrv</artifactId>
      <version>5.3.3</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-broker</artifactId>
      <version>5.3.3</version>
    </dependency>
  </dependencies>
</project>
