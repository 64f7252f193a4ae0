import { defineConfig } from 'vitest/config';

/** The tests that Stryker runs on each mutant. They start no process, so they see its source. */
export default defineConfig({
  test: {
    include: [
      'test/core/admission/*.test.ts',
      'test/core/manifest/{inspection,request-rule,request-content,spellings}.test.ts',
      'test/core/policy/oversharing.test.ts',
      'test/gate-runtime/guards/{files,output-modes,inspect/*}.test.ts',
      'test/gate-runtime/process/secrets.test.ts',
    ],
  },
});
