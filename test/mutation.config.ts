import { defineConfig } from 'vitest/config';

/** The tests that Stryker runs on each mutant. They start no process, so they see its source. */
export default defineConfig({ test: { include: ['test/core/{admission,lease}/*.test.ts'] } });
