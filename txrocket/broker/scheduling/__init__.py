"""Messages that wait: delays, timers and open transactions, each kept by a journal."""
