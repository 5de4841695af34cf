// The code interpreter through E2B's JavaScript SDK. test_code_interpreter.py runs it.
import assert from 'node:assert/strict';
import { Sandbox, TimeoutError } from '@e2b/code-interpreter';

const box = await Sandbox.connect(process.env.SANDBOX, { timeoutMs: 3_600_000 });
const run = (code, options) => box.runCode(code, { timeoutMs: 300_000, ...options });

const lines = [];
const first = await run('import os; print(os.environ["OWN"]); n = 6; n * 7', {
  envs: { OWN: 'é' },
  onStdout: (output) => lines.push(output.line),
});
assert.deepEqual([first.text, lines], ['42', ['é\n']]);
assert.equal((await run('1 / 0')).error.name, 'ZeroDivisionError');
assert.deepEqual((await run('import pandas; pandas.DataFrame({"a": [1, None]})')).results[0].data, { a: [1, null] });

const [figure] = (await run('import matplotlib.pyplot as plt; plt.figure(dpi=20); plt.pie([1], labels=["all"]);')).results;
assert.ok(figure.png.startsWith('iVBORw0KGgo'));
assert.deepEqual(figure.chart.elements, [{ label: 'all', angle: 360, radius: 1 }]);

await assert.rejects(run('import time; time.sleep(999)', { timeoutMs: 500 }), TimeoutError);
assert.equal((await run('n')).text, '6');
assert.equal((await run('await Promise.resolve(1 + 1)', { language: 'javascript' })).text, '2');

const context = await box.createCodeContext({ language: 'bash', cwd: '/etc' });
assert.deepEqual((await box.listCodeContexts()).at(-1), context);
await run('cd /tmp', { context });
await box.restartCodeContext(context);
assert.deepEqual((await run('pwd', { context })).logs.stdout, ['/etc\n']);
await box.removeCodeContext(context);
await assert.rejects(run('pwd', { context }), /no context/);
console.log('done');
// A timer that the SDK leaves would keep Node for another minute.
process.exit();
