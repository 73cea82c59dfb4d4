package txrocket.interop;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.QueryResult;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.trace.TraceView;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The library behind mqadmin. Tests call its inherited methods directly. */
public final class Admin extends DefaultMQAdminExt implements AutoCloseable {
    public Admin(Map<String, Object> settings) throws Throwable {
        super(Signer.takeFrom(settings));
        Settings.apply(this, settings);
        start();
    }

    /** What `mqadmin queryMsgTraceById` reads out of a message's traces. */
    public List<TraceView> traceSteps(String messageId) throws InterruptedException {
        List<TraceView> steps = new ArrayList<>();
        try {
            QueryResult found = queryMessage("RMQ_SYS_TRACE_TOPIC", messageId, 64, 0, Long.MAX_VALUE);
            for (MessageExt trace : found.getMessageList()) {
                steps.addAll(TraceView.decodeFromTraceTransData(messageId, trace));
            }
        } catch (MQClientException noneYet) {
            steps.clear();
        }
        return steps;
    }

    @Override
    public void close() {
        shutdown();
    }
}
