/** Whether a full-screen view can be shown. ink draws nothing live where it finds CI set. */
export function canDraw(): boolean {
  const { stdin, stdout, env } = process;
  const inCi = ['CI', 'CONTINUOUS_INTEGRATION'].some(
    (name) => !['0', 'false', undefined].includes(env[name]),
  );
  return stdin.isTTY && stdout.isTTY && env['TERM'] !== 'dumb' && !inCi;
}
