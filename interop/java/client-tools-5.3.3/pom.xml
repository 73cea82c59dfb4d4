<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>txrocket</groupId>
    <artifactId>interop</artifactId>
    <version>0</version>
  </parent>
  <artifactId>client-tools-5.3.3</artifactId>
  <description>The driver on mqadmin 5.3.3 and its library.</description>

  <dependencies>
    <dependency>
      <groupId>txrocket</groupId>
      <artifactId>driver</artifactId>
      <version>0</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-client</artifactId>
      <version>5.3.3</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-tools</artifactId>
      <version>5.3.3</version>
    </dependency>
  </dependencies>
</project>
