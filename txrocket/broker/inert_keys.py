"""Keys of Apache's broker.conf that are accepted and change nothing."""

_THREADS_AND_QUEUES = """
    sendMessageThreadPoolNums putMessageFutureThreadPoolNums pullMessageThreadPoolNums
    processReplyMessageThreadPoolNums queryMessageThreadPoolNums adminBrokerThreadPoolNums
    clientManageThreadPoolNums consumerManageThreadPoolNums heartbeatThreadPoolNums
    endTransactionThreadPoolNums sendThreadPoolQueueCapacity putThreadPoolQueueCapacity
    pullThreadPoolQueueCapacity replyThreadPoolQueueCapacity queryThreadPoolQueueCapacity
    clientManagerThreadPoolQueueCapacity consumerManagerThreadPoolQueueCapacity
    heartbeatThreadPoolQueueCapacity endTransactionPoolQueueCapacity brokerFastFailureEnable
    waitTimeMillsInSendQueue waitTimeMillsInPullQueue waitTimeMillsInHeartbeatQueue
    waitTimeMillsInTransactionQueue useReentrantLockWhenPutMessage osPageCacheBusyTimeOutMills
    debugLockEnable highSpeedMode enableScheduleAsyncDeliver scheduleAsyncDeliverMaxPendingLimit
    scheduleAsyncDeliverMaxResendNum2Blocked forceRegister
"""
_MAPPED_FILES = """
    transientStorePoolEnable transientStorePoolSize fastFailIfNoBufferInStorePool transferMsgByHeap
    warmMapedFileEnable flushLeastPagesWhenWarmMapedFile commitIntervalCommitLog
    commitCommitLogLeastPages commitCommitLogThoroughInterval flushCommitLogTimed
    flushCommitLogLeastPages flushCommitLogThoroughInterval flushIntervalConsumeQueue
    flushConsumeQueueLeastPages flushConsumeQueueThoroughInterval deleteCommitLogFilesInterval
    deleteConsumeQueueFilesInterval destroyMapedFileIntervalForcibly redeleteHangedFileInterval
    putMsgIndexHightWater messageIndexSafe checkCRCOnRecover maxTransferBytesOnMessageInDisk
    maxTransferCountOnMessageInDisk
"""
_BLOOM_FILTERS = """
    enableCalcFilterBitMap expectConsumerNumUseFilter maxErrorRateOfBloomFilter
    filterDataCleanTimeSpan mappedFileSizeConsumeQueueExt bitMapLengthConsumeQueueExt
"""
_STATISTICS = """
    commercialEnable commercialTimerCount commercialTransCount commercialBigCount
    commercialBaseCount diskFallRecorded enableDetailStat autoDeleteUnusedStats
    enableScheduleMessageStats isolateLogEnable offsetCheckInSlave
"""
# These only tune a feature whose own key stops the start.
_OF_ABSENT_FEATURES = """
    dLegerGroup dLegerPeers
    dLegerSelfId preferredLeaderId enableBatchPush isEnableBatchPush storePathDLedgerCommitLog
    maxLmqConsumeQueueNum consumerFallbehindThreshold
"""
_IGNORED_BY_APACHE_TOO = """
    haListenPort mapedFileSizeCommitLog mapedFileSizeConsumeQueue storePathConsumeQueue
    storePathIndex storeCheckpoint abortFile maxDelayTime flushConsumerOffsetHistoryInterval
"""

INERT_KEYS = frozenset(
    key
    for keys in (
        _THREADS_AND_QUEUES,
        _MAPPED_FILES,
        _BLOOM_FILTERS,
        _STATISTICS,
        _OF_ABSENT_FEATURES,
        _IGNORED_BY_APACHE_TOO,
    )
    for key in keys.split()
)
