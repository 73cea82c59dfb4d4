package txrocket.interop;

/** How a push consumer subscribes and what its listener answers, as the harness describes it. */
public final class Listening {
    public boolean sql;
    public boolean orderly;
    public boolean traced;
    /** How many deliveries of each message fail before one succeeds. */
    public int failures;
    /** The delay level asked for on failure: 0 leaves it to the broker, and -1 gives up. */
    public int retryLevel;
}
