package txrocket.interop;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;

/** A message to send, as the harness describes it. */
public final class Draft {
    public String topic;
    public byte[] body;
    public String tag;
    public List<String> keys;
    public Map<String, String> properties;
    public int flag;

    Message toMessage() {
        Message message = new Message(topic, tag, String.join(" ", keys), flag, body, true);
        properties.forEach((name, value) -> {
            if (MessageConst.STRING_HASH_SET.contains(name)) {
                MessageAccessor.putProperty(message, name, value); // As its setter would.
            } else {
                message.putUserProperty(name, value);
            }
        });
        return message;
    }
}
