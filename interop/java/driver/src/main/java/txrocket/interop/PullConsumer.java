package txrocket.interop;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** The stock pull consumer, which shows single pulls and offsets as the broker answers them. */
@SuppressWarnings("deprecation")
public final class PullConsumer implements AutoCloseable {
    private static final int BATCH = 32;

    private final String topic;
    private final String tags;
    private final DefaultMQPullConsumer consumer;
    private final Map<MessageQueue, Long> polledUpTo = new HashMap<>();
    private FutureTask<Map<String, Object>> heldPull;

    public PullConsumer(
            String topic, String tags, SerializeType encoding, Map<String, Object> settings)
            throws Throwable {
        this.topic = topic;
        this.tags = tags;
        consumer = new DefaultMQPullConsumer(new Wiretap(encoding, settings));
        Settings.apply(consumer, settings);
        consumer.start();
    }

    public Set<MessageQueue> readableQueues() throws Exception {
        return consumer.fetchSubscribeMessageQueues(topic);
    }

    public PullResult pull(MessageQueue queue, long offset, int maxCount) throws Exception {
        return consumer.pull(queue, tags, offset, maxCount);
    }

    /** Pulls once from every queue, from where the last poll ended; rests if all are empty. */
    public List<MessageExt> poll(long restMs) throws Exception {
        List<MessageExt> messages = new ArrayList<>();
        for (MessageQueue queue : readableQueues()) {
            PullResult result = pull(queue, polledUpTo.getOrDefault(queue, 0L), BATCH);
            polledUpTo.put(queue, result.getNextBeginOffset());
            if (result.getPullStatus() == PullStatus.FOUND) {
                messages.addAll(result.getMsgFoundList());
            }
        }
        if (messages.isEmpty()) {
            Thread.sleep(restMs);
        }
        return messages;
    }

    /** Starts a pull that the broker may hold. */
    public void startHeldPull(MessageQueue queue, long offset) {
        heldPull = new FutureTask<>(() -> {
            PullResult result = consumer.pullBlockIfNotFound(queue, tags, offset, BATCH);
            return Map.of("result", result, "returnedAtMs", System.currentTimeMillis());
        });
        new Thread(heldPull).start();
    }

    /** That pull's result and when it came, or null if it is still held at the timeout. */
    public Map<String, Object> awaitHeldPull(long timeoutMs) throws Exception {
        try {
            return heldPull.get(timeoutMs, TimeUnit.MILLISECONDS);
        } catch (TimeoutException stillHeld) {
            return null;
        }
    }

    public long minOffset(MessageQueue queue) throws Exception {
        return consumer.minOffset(queue);
    }

    public long maxOffset(MessageQueue queue) throws Exception {
        return consumer.maxOffset(queue);
    }

    public long offsetAt(MessageQueue queue, long timestampMs) throws Exception {
        return consumer.searchOffset(queue, timestampMs);
    }

    public long earliestStoreTimeMs(MessageQueue queue) throws Exception {
        return consumer.earliestMsgStoreTime(queue);
    }

    public void commit(MessageQueue queue, long offset) throws Exception {
        consumer.getOffsetStore().updateConsumeOffsetToBroker(queue, offset, false);
    }

    /** The group's offset as the broker has it. */
    public long committed(MessageQueue queue) {
        long offset = consumer.getOffsetStore().readOffset(queue, ReadOffsetType.READ_FROM_STORE);
        // The client remembers what it read, and would later write it over a newer commit.
        consumer.getOffsetStore().removeOffset(queue);
        return offset;
    }

    public MessageExt view(String offsetMessageId) throws Exception {
        return consumer.viewMessage(topic, offsetMessageId);
    }

    public List<MessageExt> findByKey(String key, int maxCount, long fromMs, long untilMs)
            throws Exception {
        return consumer.queryMessage(topic, key, maxCount, fromMs, untilMs).getMessageList();
    }

    @Override
    public void close() {
        consumer.shutdown();
    }
}
