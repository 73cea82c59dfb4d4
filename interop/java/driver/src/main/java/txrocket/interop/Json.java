package txrocket.interop;

import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.serializer.ObjectSerializer;
import com.alibaba.fastjson.serializer.SerializeConfig;
import com.alibaba.fastjson.serializer.SerializerFeature;
import java.lang.reflect.Type;
import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.Map;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;

/** Values as the harness reads and writes them: beans as objects, bytes as base64. */
final class Json {
    private static final SerializeConfig CONFIG = new SerializeConfig();

    static {
        ObjectSerializer asReceived = (out, message, field, type, features) ->
            out.write(snapshot((MessageExt) message));
        CONFIG.put(MessageExt.class, asReceived);
        CONFIG.put(MessageClientExt.class, asReceived);
    }

    private Json() {}

    static String write(Object value) {
        return JSON.toJSONString(
            value,
            CONFIG,
            SerializerFeature.WriteNonStringKeyAsString,
            SerializerFeature.DisableCircularReferenceDetect);
    }

    static Object convert(Object parsed, Type type) {
        return JSON.parseObject(write(parsed), type);
    }

    /** A message as it is now, for one that the client goes on to change. */
    static Object snapshot(MessageExt message) {
        return Map.of("$received", describe(message));
    }

    private static Map<String, Object> describe(MessageExt message) {
        InetSocketAddress host = (InetSocketAddress) message.getStoreHost();
        Map<String, Object> fields = new HashMap<>();
        fields.put("topic", message.getTopic());
        fields.put("body", message.getBody());
        fields.put("flag", message.getFlag());
        fields.put("properties", new HashMap<>(message.getProperties()));
        fields.put("message_id", message.getMsgId());
        fields.put("queue_id", message.getQueueId());
        fields.put("queue_offset", message.getQueueOffset());
        fields.put("commit_log_offset", message.getCommitLogOffset());
        fields.put("store_size", message.getStoreSize());
        fields.put("store_host", host.getAddress().getHostAddress() + ":" + host.getPort());
        fields.put("born_timestamp_ms", message.getBornTimestamp());
        fields.put("store_timestamp_ms", message.getStoreTimestamp());
        fields.put("reconsume_times", message.getReconsumeTimes());
        return fields;
    }
}
