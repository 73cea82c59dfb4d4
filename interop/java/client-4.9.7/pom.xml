<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>txrocket</groupId>
    <artifactId>interop</artifactId>
    <version>0</version>
  </parent>
  <artifactId>client-4.9.7</artifactId>
  <description>The driver on client 4.9.7, with the admin tools, the SQL92 filter and the benchmark loads.</description>

  <dependencies>
    <dependency>
      <groupId>txrocket</groupId>
      <artifactId>driver</artifactId>
      <version>0</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-client</artifactId>
      <version>4.9.7</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-tools</artifactId>
      <version>4.9.7</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-filter</artifactId>
      <version>4.9.7</version>
    </dependency>
  </dependencies>
</project>
