"""Keys that RocketMQ 5, up to 5.5.1, has added to broker.conf, and that change nothing here."""

# These tune a feature whose own key stops the start, or that a client would be refused.
_ABSENT_FEATURES = """
    aclCacheExpiredSecond aclCacheMaxNum aclCacheRefreshSecond authConfigPath
    authenticationMetadataProvider authenticationProvider authenticationStrategy
    authenticationWhitelist authorizationMetadataProvider authorizationProvider
    authorizationStrategy authorizationWhitelist bottomMostCompressionTypeForConsumeQueueStore
    broadcastOffsetExpireMaxSecond broadcastOffsetExpireSecond brokerElectionPriority
    cgColdReadThreshold checkSyncStateSetPeriod cleanRocksDBDirtyCQIntervalMin clusterName
    coldCtrStrategyEnable coldDataScanEnable combineCQEnableCheckSelf combineCQLoadingCQTypes
    combineCQMaxExtraSearchCommitLogFiles combineCQPreferCQType combineCQUseRocksdbForLmq
    commitLogRollingInterval commitLogRollingMinimumSize compactionCqMappedFileSize
    compactionMappedFileSize compactionScheduleInternal compactionThreadNum configName
    controllerAddr controllerHeartBeatTimeoutMills defaultPopShareQueueNum
    enableBroadcastOffsetStore enableCompaction enableLitePopLog enableLmqQuota enableLmqStats
    enableRocksDBLog fetchControllerAddrByDnsLookup forwardTimeout globalColdReadThreshold
    indexRocksDBEnable initAuthenticationUser innerClientAuthenticationCredentials isBrokerContainer
    isInBrokerContainer iteratorWhenUseRocksdbConsumeQueue liteEventCapacityCacheTtlMs
    liteEventCheckInterval liteEventFullDispatchDelayTime
    liteEventFullDispatchDelayTimeForWildcardGroup liteLagCountMetricsEnable
    liteLagLatencyCollectEnable liteLagLatencyMetricsEnable liteLagLatencyTopK
    liteSubscriptionCheckInterval liteSubscriptionCheckTimeoutMills liteTtlCheckInterval
    mapperFileSizeBatchConsumeQueue maxClientEventCount maxHaTransferByteInSecond
    maxLiteSubscriptionCount maxOffsetMapSize maxRocksDBIndexQueryDays memTableFlushIntervalMs
    migrateAuthFromV1Enabled minLiteTTl objectStoreAccessKey objectStoreBucket objectStoreEndpoint
    objectStoreSecretKey popFromRetryProbabilityForPriority popInflightMessageThreshold
    popRocksdbBlockCacheSize popRocksdbWriteBufferSize priorityOrderAsc readAheadCacheEnable
    readAheadCacheExpireDuration readAheadCacheSizeThresholdRate readAheadMessageCountThreshold
    readAheadMessageSizeThreshold realTimePersistRocksDBConfig recordGetMessageResult
    rocksdbCompressionType rocksdbCQDoubleWriteEnable rocksdbCQSelectiveDoubleWriteEnable
    rocksdbFlushWalFrequency rocksdbMaxSizeAmplificationPercent rocksdbWalFileRollingThreshold
    searchBcqByCacheEnable skipPreOnline statefulAuthenticationCacheExpiredSecond
    statefulAuthenticationCacheMaxNum statefulAuthorizationCacheExpiredSecond
    statefulAuthorizationCacheMaxNum statRocksDBCQIntervalSec storePathBrokerIdentity
    storePathEpochFile syncBrokerMemberGroupPeriod syncControllerMetadataPeriod
    tieredBackendServiceProvider tieredMetadataServiceProvider tieredStorageLevel
    tieredStoreCommitLogMaxSize tieredStoreConsumeQueueMaxSize tieredStoreCrcCheckEnable
    tieredStoreDeleteFileEnable tieredStoreDeleteFileInterval tieredStoreFilePath
    tieredStoreFileReservedTime tieredStoreGroupCommit tieredStoreGroupCommitCount
    tieredStoreGroupCommitSize tieredStoreGroupCommitTimeout tieredStoreIndexFileMaxHashSlotNum
    tieredStoreIndexFileMaxIndexNum tieredStoreMaxGroupCommitCount tieredStoreMaxPendingLimit
    timerColdDataCheckIntervalMs timerRocksDBEnable timerRocksDBPrecisionMs
    timerRocksDBRollIntervalHours timerRocksDBRollMaxTps timerRocksDBRollRangeHours
    timerRocksDBStopScan timerRocksDBTimeExpiredMaxTps transactionCheckRocksdbCoreThreads
    transactionCheckRocksdbMaxThreads transactionCheckRocksdbQueueCapacity transRocksDBEnable
    usePIDColdCtrStrategy userCacheExpiredSecond userCacheMaxNum userCacheRefreshSecond
    useSeparateStorePathForRocksdbCQ useSingleRocksDBForAllConfigs
"""
_METRICS = """
    accountStatsEnable accountStatsPrintZeroValues commercialSizePerMsg enableConnectionMetrics
    enableLagAndDlqMetrics enableMessageStoreMetrics enablePopMetrics enableRemotingMetrics
    enableRequestMetrics enableStatsMetrics enableTransactionMetrics estimateAccumulation
    maxConsumeQueueScan maxStatsIdleTimeInMinutes metricGrpcExporterIntervalInMills
    metricGrpcExporterTimeOutInMills metricLoggingExporterIntervalInMills
    metricsExportBatchMaxConcurrent metricsExportBatchMaxDataPoints metricsExportBatchSplitEnabled
    metricsExporterType metricsExportOtelMemoryMode metricsGrpcExporterHeader
    metricsGrpcExporterTarget metricsInDelta metricsLabel metricsOtelCardinalityLimit
    metricsPromExporterHost metricsPromExporterPort printChannelGroups printChannelGroupsMinNum
    sampleCountThreshold sampleSteps timerCheckMetricsWhen timerEnableCheckMetrics
    timerMetricSmallThreshold transactionMetricFlushInterval
"""
# Pop and timers work in another way here, and are always on.
_POP = """
    appendAckAsync appendCkAsync clearRetryTopicWhenDeleteTopic enableNotifyAfterPopOrderLockRelease
    enableNotifyBeforePopCalculateLag enablePopBatchAck enablePopBufferMerge enablePopLog
    enableRetryTopicV2 enableSkipLongAwaitingAck initPopOffsetByCheckMsgInMem
    maxMessageFilterNumForNotification maxPopPollingSize popCkMaxBufferSize popCkOffsetMaxQueueSize
    popCkStayBufferTime popCkStayBufferTimeOut popConsumerFSServiceInit popConsumerKVServiceEnable
    popConsumerKVServiceInit popConsumerKVServiceLog popFromRetryProbability
    popLongPollingForceNotifyInterval popOrderLockTimerTickMs popOrderLockTimerTicksPerWheel
    popPollingMapExpireTimeSeconds popPollingMapSize popPollingSize
    popResponseReturnActualRetryTopic popReviveConcurrency popReviveMaxAttemptTimes
    popReviveMaxReturnSizePerRead popReviveSkipIfGroupAbsent retrieveMessageFromPopRetryTopicV1
    reviveAckWaitMs reviveInterval reviveMaxSlow reviveQueueNum reviveScanTime
    skipWhenCKRePutReachMaxTimes useMessageFilterForNotification useSeparateRetryQueue
"""
_TIMERS = """
    allowRecallWhenBrokerNotWriteable appendTopicForTimerDeleteKey disappearTimeAfterStart
    mappedFileSizeTimerLog recallMessageEnable timerCongestNumEachSlot timerEnableDisruptor
    timerEnableRetryUntilSuccess timerFlushIntervalMs timerGetMessageThreadNum
    timerInterceptDelayLevel timerMaxDelaySec timerPrecisionMs timerProgressLogIntervalMs
    timerPutMessageThreadNum timerRecallToTimelineEnable timerRecallToTimeWheelEnable
    timerReputServiceCorePoolSize timerReputServiceMaxPoolSize timerReputServiceQueueCapacity
    timerRollWindowSlot timerSkipUnknownError timerWarmEnable timerWheelEnable
    timerWheelSnapshotFlush timerWheelSnapshotIntervalMs
"""
_REPLICATION = """
    brokerHeartbeatInterval brokerNotActiveTimeoutMillis consumerOffsetUpdateVersionStep
    delayOffsetUpdateVersionStep enableAutoInSyncReplicas haMaxGapNotInSync haMaxTimeSlaveNotCatchup
    logicalDiskSpaceCleanForciblyThreshold maxChecksumRange maxSlaveResendLength
    replicasPerDiskPartition sendHeartbeatTimeoutMillis syncBrokerMetadataPeriod syncFromLastFile
    syncMasterFlushOffsetWhenStartup totalReplicas
"""
_THREADS_AND_QUEUES = """
    ackMessageThreadPoolNums ackThreadPoolQueueCapacity adminBrokerThreadPoolQueueCapacity
    asyncSendEnable batchDispatchRequestThreadPoolNums dispatchCqThreads dispatchFromSenderThread
    enableAsyncReput enableBuildConsumeQueueConcurrently litePullMessageThreadPoolNums
    litePullThreadPoolQueueCapacity loadBalanceProcessorThreadPoolNums
    loadBalanceThreadPoolQueueCapacity maxAsyncPutMessageRequests recoverConcurrently
    recoverThreadPoolNums spinLockCollisionRetreatOptimalDegree topicQueueLockNum useABSLock
    waitTimeMillsInAckQueue waitTimeMillsInAdminBrokerQueue waitTimeMillsInLitePullQueue
"""
_THE_REST = """
    accessMessageInMemoryHotRatio autoMessageVersionOnTopicLen batchDeleteSubscriptionGroupMaxRate
    batchDeleteTopicMaxRate brokerConfigPath channelExpiredTimeout checkCommitLogOffsetOnRecover
    cleanOfflineBrokerInterval cleanSwapedMapInterval combineAssignOffsetCQType
    commitLogForceSwapMapInterval commitLogRecoverMaxNum commitLogSwapMapInterval
    commitLogSwapMapReserveFileNum compatibleWithOldNameSrv correctLogicMinOffsetForceInterval
    correctLogicMinOffsetSleepInterval correctMinOffsetMadviseEnable dataReadAheadEnable
    deleteFileBatchMax dispatchCqCacheNum enableAcceleratedRecovery enableCleanExpiredOffset
    enableCreateSysGroup enableFastChannelEventProcess
    enableLogConsumeQueueRepeatedlyBuildWhenRecover enableMixedMessageType enableNetWorkFlowControl
    enableRegisterProducer enableRunningFlagsInFlush enableSingleTopicRegister enableSplitMetadata
    enableSplitRegistration fetchNamesrvAddrInterval indexFileReadEnable indexFileWriteEnable
    litePullMessageEnable loadBalancePollNameServerInterval logicQueueForceSwapMapInterval
    logicQueueSwapMapInterval logicQueueSwapMapReserveFileNum mappedFileSwapEnable
    maxBatchDeleteFilesNum maxCheckMessageReuseBufferSize maxFilterMessageSize
    maxRecoveryCommitlogFiles maxTopicLength persistConsumerOffsetIncrementally
    pullBatchMaxMessageCount putConsumeQueueDataByFileChannel putMessageTimeout readUnCommitted
    realTimeNotifyConsumerChange recheckReputOffsetFromCq serverLoadBalancerEnable
    sharedByteBufferNum splitMetadataSize splitRegistrationSize subscriptionExpiredTimeout
    transactionOpBatchInterval transactionOpMsgMaxSize transWriteOriginTransHalfEnable
    travelCqFileNumWhenGetMessage updateNameServerAddrPeriod useServerSideResetOffset
    validateSystemTopicWhenUpdateTopic wakeCommitWhenPutMessage wakeFlushWhenPutMessage
    writeWithoutMmap
"""

INERT_KEYS_OF_5 = frozenset(
    (
        _ABSENT_FEATURES
        + _METRICS
        + _POP
        + _TIMERS
        + _REPLICATION
        + _THREADS_AND_QUEUES
        + _THE_REST
    ).split()
)
