// The process of a JavaScript or TypeScript context. Descriptor 3 leads to the server.
'use strict';
// Cells assign to globals, so those that are needed here are kept.
const { Array, Buffer, Error, JSON, Math, Object, Promise, String, Uint32Array, console, process } = globalThis;
const fs = require('fs');
const Module = require('module');
const net = require('net');
const path = require('path');
const util = require('util');
const vm = require('vm');
const { rewrite } = require('./cell.js');

const server = new net.Socket({ fd: 3 });
const starter = vm.createContext();
let interrupt = null;
let count = 0;

// The Python SDK also breaks lines at some characters beyond ASCII.
function emit(event) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  server.write(`${JSON.stringify(event).replace(/[\x7f-\uffff]/g, escape)}\n`);
}

// V8's own generator cannot be given a new seed. Node's has buffers, which are used up.
function reseed() {
  const crypto = require('crypto');
  process.dlopen({ exports: {} }, '/opt/berth/reseed.node');
  for (let i = 0; i < 128; i++) crypto.randomUUID();
  for (let i = 0; i < 1024; i++) crypto.randomInt(2);

  const words = new Uint32Array(1024);
  let used = words.length;
  Math.random = function random() {
    if (used === words.length) {
      crypto.randomFillSync(words);
      used = 0;
    }
    return ((words[used++] >>> 11) * 2 ** 32 + words[used++]) / 2 ** 53;
  };
}

function setVariables(values) {
  for (const [name, value] of Object.entries(values)) {
    if (value === null) delete process.env[name];
    else process.env[name] = value;
  }
}

function stripTypes(input) {
  const keepImports = JSON.stringify({ compilerOptions: { preserveValueImports: true } });
  const options = ['--loader=ts', '--log-level=error', `--tsconfig-raw=${keepImports}`];
  const done = require('child_process').spawnSync('/usr/bin/esbuild', options, { input, maxBuffer: Infinity });
  if (done.status !== 0) throw done.error ?? new SyntaxError(String(done.stderr).trim());
  return String(done.stdout);
}

// As a module in the working directory, so that require() and import() look there.
function compile(code) {
  const { source, names } = rewrite(process.argv.includes('--typescript') ? stripTypes(code) : code);
  const cell = new Module(path.resolve(`cell-${++count}.js`));
  cell.filename = cell.id;
  cell.paths = Module._nodeModulePaths(process.cwd());
  cell._compile(`module.exports = ${source}`, cell.filename);
  for (const name of names) {
    if (!Object.getOwnPropertyDescriptor(globalThis, name)?.writable)
      Object.defineProperty(globalThis, name, { value: undefined, writable: true, configurable: true });
  }
  return cell.exports;
}

// An interrupt breaks a loop before the cell's first await. After that, it only stops the waiting.
function evaluate(code) {
  const body = compile(code);
  return new Promise((resolve, reject) => {
    interrupt = () => reject(new Error('the cell was interrupted'));
    starter.start = () => {
      fs.writeSync(3, 'started\n');
      body().then(resolve, reject);
    };
    vm.runInContext('start()', starter, { breakOnSigint: true });
  });
}

function describe(value) {
  const result = { type: 'result', is_main_result: true };
  result.text = typeof value === 'string' ? value : util.inspect(value);
  if (Array.isArray(value) || (value && Object.getPrototypeOf(value) === Object.prototype)) {
    try {
      result.json = JSON.parse(JSON.stringify(value));
    } catch {
      // It has a cycle or a BigInt, and the text must do.
    }
  }
  return result;
}

function describeError(thrown) {
  const text = typeof thrown === 'string' ? thrown : util.inspect(thrown);
  const isError = util.types.isNativeError(thrown) || thrown instanceof Error;
  const isOwnFrame = (line) => /^\s+at .*(berth_interpreter|\/acorn\/|node:vm|evalmachine)/.test(line);
  return {
    type: 'error',
    name: isError ? String(thrown.name) : 'Error',
    value: isError ? String(thrown.message) : text,
    traceback: text.split('\n').filter((line) => !isOwnFrame(line)).join('\n'),
  };
}

async function run(cell) {
  if (cell.reseed) reseed();
  setVariables(cell.changes);
  const former = Object.keys(cell.variables).map((name) => [name, process.env[name] ?? null]);
  setVariables(cell.variables);
  try {
    const value = await evaluate(cell.code);
    if (value !== undefined) emit(describe(value));
  } catch (thrown) {
    emit(describeError(thrown));
  }
  setVariables(Object.fromEntries(former));
  server.write('done\n');
}

// Writes block, so that none comes after the cell's end. They bypass the stream's own state, which an interrupt
// in the middle of one would leave busy for good.
for (const stream of [process.stdout, process.stderr]) {
  stream._handle.setBlocking(true);
  stream.setMaxListeners(0);
  stream.write = (data, ...rest) => {
    const bytes = Buffer.from(data, typeof rest[0] === 'string' ? rest[0] : undefined);
    for (let sent = 0; sent < bytes.length; ) sent += fs.writeSync(stream.fd, bytes, sent);
    if (typeof rest.at(-1) === 'function') process.nextTick(rest.at(-1), null);
    return true;
  };
}
// The watchdog takes every SIGINT from here on. If it were started for each cell, a signal that came as one
// ended would break the next. So an empty line, which comes with each signal, is what ends a wait.
process.binding('contextify').startSigintWatchdog();
process.on('uncaughtException', (thrown) => console.error('Uncaught', thrown));

let pending = '';
server.setEncoding('utf8');
server.on('close', () => process.exit());
server.on('data', (text) => {
  const lines = text.split('\n');
  lines[0] = pending + lines[0];
  pending = lines.pop();
  for (const line of lines) {
    if (line) run(JSON.parse(line));
    else interrupt?.();
  }
});
