// Commands, terminals, files and git through E2B's JavaScript SDK.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { after, test } from 'node:test';
import * as e2b from 'e2b';

const box = await e2b.Sandbox.create({ timeoutMs: 3_600_000, envs: { OF_SANDBOX: '1' } });
after(() => box.kill());
const output = async (command, options) => (await box.commands.run(command, options)).stdout;

test('a command has its user, directory, variables and exit', async () => {
  assert.equal(await output('echo $USER $PWD $OF_SANDBOX $OWN', { envs: { OWN: 'é' } }), 'user /home/user 1 é\n');
  assert.equal(await output('id -u; pwd', { user: 'root', cwd: '/etc' }), '0\n/etc\n');
  await assert.rejects(output('echo oops >&2; exit 3'), { exitCode: 3, stderr: 'oops\n' });
  await assert.rejects(output('sleep 600', { timeoutMs: 500 }), e2b.TimeoutError);
  await assert.rejects(output('true', { user: 'nobody-here' }), e2b.AuthenticationError);
});

test('a background command is listed, rejoined, fed and killed', async () => {
  const cat = await box.commands.run('cat', { background: true, stdin: true });
  await cat.disconnect();
  assert.equal((await box.commands.list()).find((each) => each.pid === cat.pid).args.at(-1), 'cat');
  const again = await box.commands.connect(cat.pid);
  await box.commands.sendStdin(cat.pid, 'one ');
  const input = box.commands.streamInput(cat.pid);
  await input.send('two ');
  await input.send('three');
  await input.close();
  await box.commands.closeStdin(cat.pid);
  assert.equal((await again.wait()).stdout, 'one two three');

  const sleeper = await box.commands.run('sleep 600', { background: true });
  assert.ok(await sleeper.kill());
  await assert.rejects(sleeper.wait(), { error: 'signal: killed' });
  assert.ok(!(await box.commands.kill(sleeper.pid)));
});

test('a terminal is typed into and resized', async () => {
  const shown = [];
  const terminal = await box.pty.create({ cols: 80, rows: 24, onData: (data) => shown.push(data) });
  await box.pty.resize(terminal.pid, { cols: 101, rows: 31 });
  await box.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'));
  await terminal.wait();
  assert.match(Buffer.concat(shown).toString(), /31 101/);
});

test('files go in by every way and come out whole', async () => {
  const data = randomBytes(1_500_000);
  const blob = new Blob([data]);
  const odd = 'in/a "b" \\ é+%20';
  await box.files.write('in/blob', blob);
  await box.files.write('in/stream', blob.stream());
  await box.files.write('in/packed', blob, { gzip: true });
  await box.files.write([{ path: odd, data: blob }, { path: 'in/empty', data: '' }]);
  for (const path of ['in/blob', 'in/stream', 'in/packed', odd])
    assert.ok(data.equals(await box.files.read(path, { format: 'bytes' })), path);
  assert.equal(await box.files.read('in/empty'), '');
  await assert.rejects(box.files.read('in/missing'), e2b.FileNotFoundError);
});

test('files are described, moved and removed', async () => {
  await box.files.write('tree/a/file', 'text', { metadata: { kind: 'note' } });
  await output('ln -s a/file tree/link');
  const [directory, file, link] = await box.files.list('tree', { depth: 2 });
  assert.deepEqual([directory.type, file.size, file.owner, file.metadata], ['dir', 4, 'user', { kind: 'note' }]);
  assert.equal(link.symlinkTarget, file.path);
  assert.ok(!(await box.files.makeDir('tree/a')));
  assert.equal((await box.files.rename('tree/a/file', 'tree/b/file')).path, '/home/user/tree/b/file');
  await box.files.remove('tree');
  assert.ok(!(await box.files.exists('tree')));
});

test('a watch streams changes', async () => {
  await box.files.makeDir('watched/below');
  const { promise, resolve } = Promise.withResolvers();
  const watch = await box.files.watchDir('watched', resolve, { recursive: true });
  await box.files.write('watched/below/new', '1');
  const event = await promise;
  assert.deepEqual([event.name, event.type], ['below/new', 'create']);
  await watch.stop();
});

test('a signed URL needs no header', async () => {
  const body = new FormData();
  body.append('file', new Blob(['content']));
  assert.equal((await fetch(await box.uploadUrl('signed file'), { method: 'POST', body })).status, 200);
  assert.equal(await (await fetch(await box.downloadUrl('signed file'))).text(), 'content');
  assert.equal((await fetch(await box.downloadUrl('signed file', { useSignatureExpiration: -60 }))).status, 401);
});

test('git commits and clones', async () => {
  await box.git.init('repo', { initialBranch: 'main' });
  await box.files.write('repo/readme', 'text');
  assert.equal((await box.git.status('repo')).untrackedCount, 1);
  await box.git.add('repo');
  await box.git.commit('repo', 'First', { authorName: 'Test', authorEmail: 'test@example.com' });
  await box.git.clone('/home/user/repo', { path: 'copy' });
  assert.equal(await box.files.read('copy/readme'), 'text');
});

test('a kill is seen by a running command', async () => {
  const command = await box.commands.run('sleep 600', { background: true });
  assert.ok(await box.kill());
  await assert.rejects(command.wait(), /killed|not running/);
  assert.ok(!(await box.isRunning()));
});
