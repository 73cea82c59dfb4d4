<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>txrocket</groupId>
    <artifactId>interop</artifactId>
    <version>0</version>
  </parent>
  <artifactId>client-tools-5.5.1</artifactId>
  <description>The driver on mqadmin 5.5.1 and its library.</description>

  <dependencies>
    <dependency>
      <groupId>txrocket</groupId>
      <artifactId>driver</artifactId>
      <version>0</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-client</artifactId>
      <version>5.5.1</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-tools</artifactId>
      <version>5.5.1</version>
    </dependency>
    <!-- For the driver. RocketMQ itself has moved to fastjson2. -->
    <dependency>
      <groupId>com.alibaba</groupId>
      <artifactId>fastjson</artifactId>
      <version>1.2.83</version>
    </dependency>
  </dependencies>

  <build>
    <sourceDirectory>../client-tools-5.3.3/src/main/java</sourceDirectory>
  </build>
</project>
