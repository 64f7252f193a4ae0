import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';

/**
 * Most of a short command's time goes into loading its modules. These commands leave nothing in
 * their process, so a test file's uses of them share one. `each-command.test.ts` starts each anew.
 */
export const SHORT_COMMANDS = [
  ...['manifest init', 'manifest sign', 'manifest verify', 'manifest accept'],
  ...['trust add', 'trust list', 'trust remove'],
];

/** An unconfined server's files are put away when acle exits, and a configuration may name one. */
const NEED_AN_EXIT = ['--unconfined', '--config'];

interface Ended {
  stdout: string;
  stderr: string;
  exitCode: number;
}

let idle: ChildProcess | undefined;

/** Runs acle in the shared process. Gives undefined if this command needs a process of its own. */
export function runResident(
  args: string[],
  cwd: string,
  env: Record<string, string>,
): Promise<Ended> | undefined {
  const isReadAtStart = (name: string) => /^NODE_|^TZ$|_PROXY$/i.test(name);
  const fits =
    process.env.SHARE_CLI_PROCESS === '1' &&
    SHORT_COMMANDS.includes(args.slice(0, 2).join(' ')) &&
    !NEED_AN_EXIT.some((flag) => args.includes(flag)) &&
    !Object.keys(env).some(isReadAtStart);
  return fits ? ask({ args, cwd, env: { ...process.env, ...env } }) : undefined;
}

export async function stopResident(): Promise<void> {
  const child = idle;
  idle = undefined;
  if (child?.kill()) await once(child, 'exit');
}

async function ask(command: object): Promise<Ended> {
  const script = new URL('resident-cli.mjs', import.meta.url);
  const child =
    idle ?? fork(script, { execArgv: [], stdio: ['ignore', 'ignore', 'inherit', 'ipc'] });
  idle = undefined;
  const { stdout, stderr, exitCode } = await new Promise<Ended>((resolve, reject) => {
    child.removeAllListeners('exit');
    child.once('exit', (status) => reject(new Error(`The shared acle ended with ${status}.`)));
    child.once('message', resolve).send(command);
  });
  // Commands that run side by side each get a process, and one is kept. It ends with this one.
  if (idle === undefined) idle = child;
  else child.disconnect();
  return { stdout: stdout.replace(/\n$/, ''), stderr: stderr.replace(/\n$/, ''), exitCode };
}
