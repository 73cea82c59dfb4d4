package txrocket.interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.JSONArray;
import com.alibaba.fastjson.JSONObject;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.HashMap;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;

/**
 * Opens objects of this package and calls their methods, one JSON line in and one out.
 *
 * <p>A command is {id, object, arguments} with either "open" (a class) or "call" (a method).
 * Its reply is {id, result} or {id, error, code}.
 */
public final class Driver {
    private final Map<String, Object> objects = new HashMap<>();

    public static void main(String[] arguments) throws IOException {
        PrintStream replies = new PrintStream(System.out, true, UTF_8);
        System.setOut(System.err); // What a library prints must not pass for a reply.
        BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        Driver driver = new Driver();
        commands.lines().forEach(line -> replies.println(driver.answer(JSON.parseObject(line))));
        System.exit(0); // Clients left open have threads that would keep the JVM alive.
    }

    private String answer(JSONObject command) {
        Map<String, Object> reply = new HashMap<>();
        reply.put("id", command.get("id"));
        try {
            reply.put("result", run(command));
        } catch (Throwable error) {
            error.printStackTrace();
            reply.put("error", error.toString());
            reply.put("code", responseCode(error));
        }
        return Json.write(reply);
    }

    private Object run(JSONObject command) throws Throwable {
        String name = command.getString("object");
        JSONArray arguments = command.getJSONArray("arguments");
        if (command.containsKey("open")) {
            Class<?> type = Class.forName("txrocket.interop." + command.getString("open"));
            objects.put(name, Reflection.construct(type, arguments));
            return null;
        }
        String method = command.getString("call");
        Object target = method.equals("close") ? objects.remove(name) : objects.get(name);
        return Reflection.call(target, method, arguments);
    }

    /** The server's response code. The client often wraps it, so the innermost one counts. */
    private static Integer responseCode(Throwable error) {
        Integer code = null;
        for (Throwable cause = error; cause != null; cause = cause.getCause()) {
            if (cause instanceof MQBrokerException) {
                code = ((MQBrokerException) cause).getResponseCode();
            } else if (cause instanceof MQClientException) {
                code = ((MQClientException) cause).getResponseCode();
            }
        }
        return code;
    }
}
