package txrocket.interop;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.message.Message;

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
        properties.forEach(message::putUserProperty);
        return message;
    }
}
