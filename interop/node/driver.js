// Runs the Node.js SDK on command. interop/sdks/drivers.py describes the classes.

const readline = require('node:readline');
const timers = require('node:timers/promises');
const sdk = require('rocketmq-client-nodejs');
const {
  FilterType,
  TransactionResolution,
} = require('rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb');

function clientOptions({ endpoints, access_key: accessKey, secret_key: accessSecret }) {
  const sessionCredentials = accessKey ? { accessKey, accessSecret } : undefined;
  return { endpoints, namespace: '', sessionCredentials };
}

function consumerOptions(access, { group, topic, expression, sql }) {
  const filter = new sdk.FilterExpression(expression, sql ? FilterType.SQL : FilterType.TAG);
  const subscriptions = new Map([[topic, filter]]);
  return { ...clientOptions(access), consumerGroup: group, subscriptions };
}

function toMessage(draft) {
  return {
    topic: draft.topic,
    body: Buffer.from(draft.body, 'base64'),
    tag: draft.tag ?? undefined,
    keys: draft.keys,
    properties: new Map(Object.entries(draft.properties)),
    messageGroup: draft.message_group ?? undefined,
    deliveryTimestamp: draft.deliver_at_ms ? new Date(draft.deliver_at_ms) : undefined,
  };
}

function toView(message) {
  const fields = {
    topic: message.topic,
    body: message.body.toString('base64'),
    tag: message.tag || null,
    keys: message.keys,
    properties: Object.fromEntries(message.properties),
    message_group: message.messageGroup || null,
    deliver_at_ms: message.deliveryTimestamp?.getTime(),
    message_id: message.messageId,
    born_host: message.bornHost,
    born_ms: message.bornTimestamp.getTime(),
    attempt: message.deliveryAttempt,
    is_corrupt: Boolean(message.corrupted),
    seen_ms: Date.now(),
  };
  return { $view: fields };
}

class Client {
  seen = [];

  take() {
    return this.seen.splice(0);
  }

  close() {
    this.client.shutdown().catch(console.error);
  }
}

class SdkProducer extends Client {
  transactions = new Map();

  constructor(access, topics) {
    super();
    this.client = new sdk.Producer({ ...clientOptions(access), topics, checker: this });
  }

  async send(draft) {
    const receipt = await this.client.send(toMessage(draft));
    return { message_id: receipt.messageId, recall_handle: receipt.recallHandle };
  }

  async recall(topic, handle) {
    return (await this.client.recallMessage(topic, handle)).messageId;
  }

  async begin(draft) {
    const transaction = this.client.beginTransaction();
    const { messageId } = await this.client.send(toMessage(draft), transaction);
    this.transactions.set(messageId, transaction);
    return messageId;
  }

  async commit(messageId) {
    await this.transactions.get(messageId).commit();
  }

  async rollback(messageId) {
    await this.transactions.get(messageId).rollback();
  }

  async check(message) {
    this.seen.push(toView(message));
    const verdict = message.properties.get('verdict') ?? 'TRANSACTION_RESOLUTION_UNSPECIFIED';
    return TransactionResolution[verdict];
  }
}

class SdkSimpleConsumer extends Client {
  deliveries = new Map();

  constructor(access, wanted, pollS) {
    super();
    const options = { ...consumerOptions(access, wanted), awaitDuration: pollS * 1000 };
    this.client = new sdk.SimpleConsumer(options);
  }

  async receive(most, invisibleS) {
    const messages = await this.client.receive(most, invisibleS * 1000);
    messages.forEach(message => this.deliveries.set(message.messageId, message));
    return messages.map(toView);
  }

  async ack(messageId) {
    await this.client.ack(this.deliveries.get(messageId));
  }

  async hide(messageId, invisibleS) {
    await this.client.changeInvisibleDuration(this.deliveries.get(messageId), invisibleS * 1000);
  }
}

class SdkPushConsumer extends Client {
  timesSeen = new Map();

  constructor(access, wanted) {
    super();
    const options = { ...consumerOptions(access, wanted), messageListener: this };
    this.client = new sdk.PushConsumer(options);
  }

  async consume(message) {
    this.seen.push(toView(message));
    const times = (this.timesSeen.get(message.messageId) ?? 0) + 1;
    this.timesSeen.set(message.messageId, times);
    const failures = Number(message.properties.get('failures') ?? 0);
    return times > failures ? sdk.ConsumeResult.SUCCESS : sdk.ConsumeResult.FAILURE;
  }
}

const CLASSES = { SdkProducer, SdkSimpleConsumer, SdkPushConsumer };
const START_TIMEOUT_MS = 20000;
const objects = new Map();

// The SDK's start has no deadline, and would keep every later command waiting.
async function giveUp() {
  await timers.setTimeout(START_TIMEOUT_MS);
  throw new Error(`the client did not start in ${START_TIMEOUT_MS} ms`);
}

async function run(command) {
  if (command.open) {
    const opened = new CLASSES[command.open](...command.arguments);
    await Promise.race([opened.client.startup(), giveUp()]);
    objects.set(command.object, opened);
    return null;
  }
  return objects.get(command.object)[command.call](...command.arguments);
}

function describe(error) {
  return error.cause ? `${error}: ${describe(error.cause)}` : String(error);
}

async function main() {
  console.log = console.error; // What the SDK prints must not pass for a reply.
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const command = JSON.parse(line);
    const outcome = await run(command).then(
      result => ({ result }),
      error => ({ error: describe(error) }),
    );
    process.stdout.write(`${JSON.stringify({ id: command.id, ...outcome })}\n`);
  }
  process.exit(0); // Clients left open have timers that would keep it alive.
}

main();
