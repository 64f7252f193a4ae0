// Runs the built CLI's entry point once for each message, and answers with what it printed.
import { cli } from '../../dist/src/cli.js';

let printed;
for (const name of ['stdout', 'stderr']) {
  // Each run adds a listener.
  process[name].setMaxListeners(0);
  process[name].write = (text) => ((printed[name] += text), true);
}

process.on('message', async ({ args, cwd, env }) => {
  printed = { stdout: '', stderr: '' };
  for (const name of Object.keys(process.env)) delete process.env[name];
  Object.assign(process.env, env);
  process.chdir(cwd);
  process.argv = [...process.argv.slice(0, 2), ...args];
  process.exitCode = 0;
  await cli();
  process.send({ ...printed, exitCode: process.exitCode });
});
process.on('disconnect', () => process.exit());
