// E2B's JavaScript SDK against the server that `tests/sdk/run` started. Timeouts and sleeps are in
// virtual time.
import assert from 'node:assert/strict'
import { afterEach, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

import * as e2b from 'e2b'
import { Sandbox } from 'e2b'

// Without these variables the SDK would call E2B's own service.
for (const url of [process.env.E2B_API_URL, process.env.E2B_SANDBOX_URL]) {
  assert.ok(url?.startsWith('http://127.0.0.1:'), 'start these tests with tests/sdk/run')
}

const HOUR = { timeoutMs: 3_600_000 }
const ENDLESS = /** @type {const} */ ({ background: true, timeoutMs: 0 })

/** @param {() => Promise<boolean>} holds */
async function waitUntil(holds) {
  while (!(await holds())) await sleep(10)
}

/** @param {e2b.SandboxListOpts} [options] */
async function pages(options) {
  const [paginator, found] = [Sandbox.list(options), /** @type {string[][]} */ ([])]
  while (paginator.hasNext) found.push((await paginator.nextItems()).map((it) => it.sandboxId))
  return found
}

afterEach(async () => {
  await Promise.all((await pages()).flat().map((id) => Sandbox.kill(id)))
})

test("a sandbox has its template's size, and is gone once killed", async () => {
  const box = await Sandbox.create('large', HOUR)
  const info = await (await Sandbox.connect(box.sandboxId)).getInfo()
  assert.deepEqual([info.templateId, info.cpuCount, info.memoryMB], ['large', 2, 2048])
  assert.deepEqual((await box.getMetrics()).map((it) => it.memTotal), [2 ** 31])
  assert.deepEqual([await box.kill(), await box.isRunning(), await box.kill()], [true, false, false])
  await assert.rejects(box.getInfo(), e2b.SandboxNotFoundError)
})

test('a list is filtered, and comes in pages with the newest first', async () => {
  const ids = []
  for (const tag of ['é &=%', 'other', 'é &=%', 'é &=%']) {
    ids.push((await Sandbox.create({ ...HOUR, metadata: { tag } })).sandboxId)
  }
  const [a, , c, d] = ids
  await Sandbox.pause(c)
  assert.deepEqual(await pages({ limit: 2, query: { metadata: { tag: 'é &=%' } } }), [[d, c], [a]])
  assert.deepEqual(await pages({ query: { state: ['paused'] } }), [[c]])
})

test('a timeout kills a sandbox, or pauses it until its next command', async () => {
  const killed = await Sandbox.create(HOUR)
  const box = await Sandbox.create({ ...HOUR, lifecycle: { onTimeout: 'pause', autoResume: true } })
  await Promise.all([killed.setTimeout(1000), box.setTimeout(1000)])
  await waitUntil(async () => (await box.getInfo()).state === 'paused' && !(await killed.isRunning()))
  assert.equal((await box.commands.run('whoami')).stdout, 'user\n')
  assert.deepEqual(await pages(), [[box.sandboxId]])
})

test('files last through a pause, a fork and a snapshot', async () => {
  const box = await Sandbox.create(HOUR)
  await box.files.write('state', 'parent')
  assert.deepEqual([await box.pause(), await box.pause()], [true, false])
  const [child] = await (await box.connect(HOUR)).fork(HOUR)
  assert.ok(child instanceof Sandbox)
  const { snapshotId } = await child.createSnapshot()
  await child.files.write('state', 'child')
  const all = [box, child, await Sandbox.create(snapshotId, HOUR)]
  const states = await Promise.all(all.map((it) => it.files.read('state')))
  assert.deepEqual(states, ['parent', 'child', 'parent'])
  assert.deepEqual((await child.listSnapshots().nextItems()).map((it) => it.snapshotId), [snapshotId])
  assert.ok(await Sandbox.deleteSnapshot(snapshotId))
})

test('a command follows its rule, times out, or is killed', async () => {
  const { commands } = await Sandbox.create(HOUR)
  const failure = { exitCode: 1, stdout: '1 failed, 2 passed ✓\n', stderr: 'warning\n' }
  await assert.rejects(commands.run('pytest -x'), failure)
  await assert.rejects(commands.run('sleep infinity', { timeoutMs: 5000 }), e2b.TimeoutError)
  const endless = await commands.run('sleep infinity', ENDLESS)
  assert.equal((await (await commands.run('sleep 5', { background: true })).wait()).exitCode, 0)
  assert.deepEqual((await commands.list()).map((it) => it.pid), [endless.pid])
  assert.deepEqual([await endless.kill(), await endless.kill()], [true, false])
  await assert.rejects(endless.wait(), e2b.CommandExitError)
})

test('every way to upload gives the same file', async () => {
  const { files } = await Sandbox.create(HOUR)
  const data = Uint8Array.from({ length: 3 << 20 }, (_, at) => at)
  for (const way of [{}, { useOctetStream: true }, { gzip: true }]) {
    const written = await files.write('a dir/é', data.buffer, { ...way, metadata: { task: '7' } })
    assert.deepEqual([written.path, written.metadata], ['/home/user/a dir/é', { task: '7' }])
    assert.deepEqual(await files.read(written.path, { format: 'bytes' }), data)
    await assert.rejects(files.write('large', new ArrayBuffer(32 << 20), way), e2b.NotEnoughSpaceError)
  }
})

test('files are listed, moved, removed and watched', async () => {
  const { files } = await Sandbox.create(HOUR)
  await files.write([{ path: 'a/b/one', data: '1' }, { path: 'a/two', data: '' }])
  const events = /** @type {string[]} */ ([])
  const watcher = await files.watchDir('a', (it) => void events.push(`${it.type} ${it.name}`))
  await files.rename('a/b', 'a/c')
  assert.deepEqual((await files.list('a', { depth: 2 })).map((it) => it.name), ['c', 'one', 'two'])
  assert.equal(await files.read('a/two'), '')
  await files.remove('a/two')
  await assert.rejects(files.read('a/two'), e2b.FileNotFoundError)
  await waitUntil(async () => events.length >= 3)
  assert.deepEqual(events, ['rename b', 'create c', 'remove two'])
  await watcher.stop()
})

test('a wrong key, a wrong template and a full quota each throw their error', async () => {
  await assert.rejects(Sandbox.create({ apiKey: `e2b_${'0'.repeat(40)}` }), e2b.AuthenticationError)
  await assert.rejects(Sandbox.create('larg'), /`larg`.*`base`, `large`/)
  await Promise.all(Array.from({ length: 20 }, () => Sandbox.create(HOUR)))
  await assert.rejects(Sandbox.create(), e2b.RateLimitError)
})

test('a terminal and standard input are refused by name', async () => {
  const { commands, pty } = await Sandbox.create(HOUR)
  await assert.rejects(pty.create({ rows: 24, cols: 80, onData() {} }), /has no terminal/)
  const reader = await commands.run('sleep infinity', { ...ENDLESS, stdin: true })
  await assert.rejects(commands.sendStdin(reader.pid, 'text'), /reads its standard input/)
})
