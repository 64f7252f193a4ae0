import { execa } from 'execa';
import { expect, it } from 'vitest';

import { prepareWorkload } from '../../gate-runtime/workload/prepare.js';
import { BIN } from '../support/cli.js';
import { sampleManifest, signedManifest } from '../support/manifests.js';
import { Site } from '../support/workloads.js';

it('accepts a changed dependency with the command that the refusal prints', async () => {
  const site = new Site({
    "it's here/s.js": 'require("dep");',
    'node_modules/dep/package.json': { name: 'dep', version: '1.0.0' },
  });
  const command = ['node', "it's here/s.js", '$HOME'];
  const manifest = sampleManifest({ workload: (await site.draft(command)).declared });
  const surroundings = await site.surroundings();
  const { path } = await signedManifest(manifest, surroundings.home);
  const launch = () => prepareWorkload(command, manifest, { ...surroundings, manifestPath: path });
  const options = { cwd: site.cwd, env: { ACLE_HOME: site.homeFolder, BIN }, reject: false };
  const paste = (line: string) =>
    execa('sh', ['-c', `acle() { node "$BIN" "$@"; }; ${line}`], options);
  await launch();

  site.write({ 'node_modules/dep/package.json': { name: 'dep', version: '1.1.0' } });
  const refusal = await launch().then(String, (error) => error.message);
  const printed = /acle lock accept .*/.exec(refusal)![0];
  const shown = await paste(printed.replace('accept', 'accept --dry-run --json'));
  expect(JSON.parse(shown.stdout)).toEqual({
    ok: true,
    accepted: false,
    changes: [{ kind: 'dependency', name: 'dep', from: '1.0.0', to: '1.1.0' }],
  });
  await expect(launch()).rejects.toMatchObject({ code: 'workload_mismatch' });
  expect(await paste(printed)).toMatchObject({
    exitCode: 0,
    stdout: 'dep went from 1.0.0 to 1.1.0',
  });
  await launch();

  site.write({ "it's here/s.js": '' });
  const changedCode = await paste(printed);
  expect(changedCode.exitCode).toBe(3);
  expect(changedCode.stderr).toMatch(/workload_mismatch.*"s.js" changed/);
});
