<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>txrocket</groupId>
  <artifactId>interop</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <!-- Every module leaves its dependencies in target/classpath.txt for the harness. -->
  <modules>
    <module>driver</module>
    <module>client-4.7.1</module>
    <module>client-4.9.7</module>
    <module>client-5.3.3</module>
    <module>client-otel-4.9.7</module>
    <module>client-tools-5.3.3</module>
    <module>client-tools-5.5.1</module>
    <module>junit-example</module>
    <module>spring-shop</module>
    <module>client-spring-2.0.4</module>
    <module>client-spring-2.3.6</module>
    <module>apache-4.7.1</module>
    <module>apache-4.9.7</module>
    <module>apache-5.3.3</module>
    <module>proxy-5.3.3</module>
    <module>sdk-5.2.2</module>
  </modules>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <maven.compiler.release>11</maven.compiler.release>
  </properties>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.1</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.13.0</version>
      </plugin>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.6.1</version>
        <executions>
          <execution>
            <phase>compile</phase>
            <goals>
              <goal>build-classpath</goal>
            </goals>
            <configuration>
              <outputFile>${project.build.directory}/classpath.txt</outputFile>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
