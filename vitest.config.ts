import { defineConfig } from 'vitest/config';

// Tests start real processes, so the time limits only catch hangs.
const limits = { testTimeout: 120_000, hookTimeout: 120_000 };
// No test asks the public Sigstore for its root.
const offline = { ACLE_OFFLINE: '1' };

export default defineConfig({
  test: {
    projects: [
      {
        test: {
          ...limits,
          name: 'main',
          env: {
            // These tests stay on loopback, and Node would read the file at every start.
            NODE_EXTRA_CA_CERTS: '',
            // See test/support/resident.ts. The interop tests start a process for every command.
            SHARE_CLI_PROCESS: '1',
            ...offline,
          },
          include: ['test/**/*.test.ts'],
          exclude: ['test/interop/**'],
        },
      },
      {
        test: { ...limits, name: 'interop', env: offline, include: ['test/interop/**/*.test.ts'] },
      },
    ],
    // One more than two cores, since tests often wait for a process, a timer or a download.
    maxWorkers: 3,
  },
});
