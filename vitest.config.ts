import { defineConfig } from 'vitest/config';

// Tests start real processes, so the time limits only catch hangs.
const limits = { testTimeout: 120_000, hookTimeout: 120_000 };

export default defineConfig({
  test: {
    projects: [
      {
        test: {
          ...limits,
          name: 'main',
          // These tests stay on loopback, and Node would read the file at every start.
          env: { NODE_EXTRA_CA_CERTS: '' },
          include: ['test/**/*.test.ts'],
          exclude: ['test/interop/**'],
        },
      },
      { test: { ...limits, name: 'interop', include: ['test/interop/**/*.test.ts'] } },
    ],
    maxWorkers: 2,
  },
});
