// The control plane through E2B's JavaScript SDK. ORIGIN is a site that answers with the X-Key it was sent.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { after, test } from 'node:test';
import * as e2b from 'e2b';

const { Sandbox, Secret, Template } = e2b;
const metadata = { 'a b': `c&d=${randomUUID()}+` };
const create = (template = 'base', options = {}) => Sandbox.create(template, { metadata, ...options });

async function listed(query = {}, options = {}) {
  const found = [];
  for (const pages = Sandbox.list({ query: { metadata, ...query }, limit: 1, ...options }); pages.hasNext; )
    found.push(...(await pages.nextItems()).map((each) => each.sandboxId));
  return found;
}

after(async () => Promise.all((await listed()).map((id) => Sandbox.kill(id))));
const box = await create('base', { timeoutMs: 3_600_000 });

test('a sandbox is described, and its timeout moved', async () => {
  const info = await box.getInfo();
  assert.deepEqual([info.state, info.metadata, info.cpuCount], ['running', metadata, 1]);
  await box.setTimeout(7_200_000);
  assert.ok((await box.getInfo()).endAt > info.endAt);
  const metric = (await box.getMetrics()).at(-1);
  assert.ok(metric.memUsed > 0 && metric.memUsed < metric.memTotal);
  await assert.rejects(Sandbox.getInfo('inothere'), e2b.NotFoundError);
  await assert.rejects(create('base', { apiKey: `e2b_${'0'.repeat(40)}` }), e2b.AuthenticationError);
});

test('a pause keeps processes, and lists filter and page', async () => {
  const other = await create('base', { lifecycle: { onTimeout: 'pause', autoResume: true } });
  const sleeper = await other.commands.run('sleep 600', { background: true, timeoutMs: 0 });
  await sleeper.disconnect();
  assert.ok(await other.pause());
  assert.ok(!(await other.pause()));
  assert.deepEqual(await listed(), [other.sandboxId, box.sandboxId]);
  assert.deepEqual(await listed({}, { order: 'asc' }), [box.sandboxId, other.sandboxId]);
  assert.deepEqual(await listed({ state: ['paused'] }), [other.sandboxId]);
  assert.deepEqual((await other.commands.list()).map((each) => each.pid), [sleeper.pid]);
  assert.ok(await other.kill());
  assert.ok(!(await other.kill()));
});

test('forks and snapshots are copies', async () => {
  await box.files.write('/dev/shm/state', 'before');
  const [child] = await box.fork();
  const { snapshotId } = await box.createSnapshot();
  await box.files.write('/dev/shm/state', 'after');
  for (const copy of [child, await create(snapshotId)]) {
    assert.equal(await copy.files.read('/dev/shm/state'), 'before');
    await copy.kill();
  }
  assert.deepEqual((await box.listSnapshots().nextItems()).map((each) => each.snapshotId), [snapshotId]);
  assert.ok(await Sandbox.deleteSnapshot(snapshotId));
});

test('rules lend a secret, and close the network', async () => {
  const host = new URL(process.env.ORIGIN).hostname;
  const name = `key-${randomUUID()}`;
  const ask = async () => (await box.commands.run(`curl -sf ${process.env.ORIGIN}`)).stdout;
  await Secret.create(name, 'the-value-of-the-key');
  await box.updateNetwork({ rules: { [host]: [{ transform: { headers: { 'X-Key': Secret.fill(name) } } }] } });
  assert.doesNotMatch(await ask(), /the-value/);
  await box.updateNetwork({ denyOut: [e2b.ALL_TRAFFIC] });
  await assert.rejects(ask(), e2b.CommandExitError);
  assert.equal((await Secret.update(name, 'another')).version, 2);
  assert.ok(await Secret.destroy(name));
  assert.ok(!(await Secret.exists(name)));
});

test('a template is built and tagged', async () => {
  writeFileSync('greeting', 'hello');
  const template = Template({ fileContextPath: process.cwd() }).fromBaseImage().copy('greeting', '/srv/');
  const { buildId } = await Template.build(template, 'from-javascript', { cpuCount: 1, memoryMB: 512 });
  assert.equal((await Template.assignTags('from-javascript:default', 'stable')).buildId, buildId);
  assert.equal(await (await create('from-javascript:stable')).files.read('/srv/greeting'), 'hello');
});

test('what Berth lacks is refused by name', async () => {
  await assert.rejects(e2b.Volume.create('data'), /volumes/);
  await assert.rejects(create('base', { volumeMounts: { '/data': 'data' } }), /volumes/);
  await assert.rejects(Sandbox.create({ mcp: { duckduckgo: {} } }), /mcp option/);
  const tokens = { cloud: Secret.iamToken({ audience: 'example.com', tokenType: 'JWT-SVID' }) };
  await assert.rejects(create('base', { iam: { tokens } }), /identity tokens/);
});
