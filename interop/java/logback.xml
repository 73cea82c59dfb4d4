<?xml version="1.0" encoding="UTF-8"?>
<!-- For all of Apache's programs: warnings to standard error, which the harness keeps. -->
<configuration>
  <appender name="stderr" class="ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder>
      <pattern>%d{HH:mm:ss.SSS} %level %logger: %msg%n</pattern>
    </encoder>
  </appender>
  <root level="WARN">
    <appender-ref ref="stderr"/>
  </root>
</configuration>
