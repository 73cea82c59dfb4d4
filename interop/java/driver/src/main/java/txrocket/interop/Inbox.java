package txrocket.interop;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.common.message.MessageExt;

/** The messages that a client has handed to a listener, each as it was at that moment. */
final class Inbox {
    private final BlockingQueue<Object> snapshots = new LinkedBlockingQueue<>();

    void add(MessageExt message) {
        snapshots.add(Json.snapshot(message));
    }

    /** What has arrived since the last poll, waiting up to the timeout for the first. */
    List<Object> poll(long timeoutMs) throws InterruptedException {
        List<Object> messages = new ArrayList<>();
        Object first = snapshots.poll(timeoutMs, TimeUnit.MILLISECONDS);
        if (first != null) {
            messages.add(first);
            snapshots.drainTo(messages);
        }
        return messages;
    }
}
