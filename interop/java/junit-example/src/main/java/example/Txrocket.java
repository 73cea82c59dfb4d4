package example;

import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.JSONObject;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Runs `txrocket up` from the PATH on free ports, and calls its control API. */
final class Txrocket implements AutoCloseable {
    final String namesrv;
    private final String control;
    private final Process process;
    private final HttpClient http =
        HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

    Txrocket() throws IOException {
        String command = "txrocket up --temp --json --port 0 --broker-port 0 --control-port 0";
        process = new ProcessBuilder(command.split(" "))
            .redirectError(ProcessBuilder.Redirect.INHERIT)
            .start();
        var output = new BufferedReader(new InputStreamReader(process.getInputStream()));
        JSONObject ready = JSON.parseObject(output.readLine());
        namesrv = ready.getString("namesrv");
        control = ready.getString("control");
    }

    String get(String path) throws Exception {
        return call(HttpRequest.newBuilder(URI.create(control + path)));
    }

    String post(String path, String json) throws Exception {
        return call(HttpRequest.newBuilder(URI.create(control + path))
            .header("Content-Type", "application/json")
            .POST(HttpRequest.BodyPublishers.ofString(json)));
    }

    private String call(HttpRequest.Builder request) throws Exception {
        var response = http.send(request.build(), HttpResponse.BodyHandlers.ofString());
        if (response.statusCode() != 200) {
            throw new AssertionError(response.body());
        }
        return response.body();
    }

    @Override
    public void close() throws InterruptedException {
        process.destroy();
        process.waitFor();
    }
}
