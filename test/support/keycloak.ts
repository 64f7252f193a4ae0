import { randomUUID } from 'node:crypto';
import { copyFileSync, mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';

import { execa, type ResultPromise } from 'execa';
import { afterAll } from 'vitest';

import { ROOT } from './cli.js';
import { installOnce } from './tools.js';

export const KEYCLOAK_PROGRAMS = ['java', 'mvn'];
const ARTIFACT = 'org.keycloak:keycloak-quarkus-dist:26.7.3:tar.gz';
/** A short run is over before the optimising compiler would pay off. */
const JAVA_OPTS = '-Xms256m -Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1';

const running: ResultPromise[] = [];
// kc.sh passes SIGTERM on to Java. SIGKILL would leave that running.
afterAll(() => Promise.all(running.map((child) => (child.kill('SIGTERM'), child))));

function install() {
  return installOnce('keycloak', [ARTIFACT], async (cwd) => {
    const copy = ['dependency:copy', `-Dartifact=${ARTIFACT}`, '-Dmdep.stripVersion'];
    await execa('mvn', ['-B', '-q', ...copy, '-DoutputDirectory=.'], { cwd });
    const archive = join(cwd, 'keycloak-quarkus-dist.tar.gz');
    await execa('tar', ['-xzf', archive, '--strip-components=1'], { cwd });
    rmSync(archive);
    const build = ['build', '--db=dev-mem'];
    await execa(join(cwd, 'bin', 'kc.sh'), build, { env: { JAVA_OPTS } });
  });
}

/** Keycloak on loopback with the realm in templates/, until the test file ends. */
export async function startKeycloak(port: number, gateUrl: string) {
  const root = await install();
  mkdirSync(join(root, 'data', 'import'), { recursive: true });
  const realm = join(ROOT, 'templates', 'keycloak', 'acle-realm.json');
  copyFileSync(realm, join(root, 'data', 'import', 'acle-realm.json'));

  const [origin, password] = [`http://127.0.0.1:${port}`, randomUUID()];
  const http = ['--http-enabled=true', '--http-host=127.0.0.1', `--http-port=${port}`];
  const options = ['--optimized', '--import-realm', '--cache=local', `--hostname=${origin}`];
  const operator = { KC_BOOTSTRAP_ADMIN_USERNAME: 'admin', KC_BOOTSTRAP_ADMIN_PASSWORD: password };
  const env = { JAVA_OPTS, ACLE_GATE_URL: gateUrl, ...operator };
  const child = execa(join(root, 'bin', 'kc.sh'), ['start', ...options, ...http], {
    env,
    reject: false,
    all: true,
  });
  running.push(child);

  const logIn = { grant_type: 'password', client_id: 'admin-cli', username: 'admin', password };
  const operatorToken = async () => (await grant(`${origin}/realms/master`, logIn)).access_token;
  while (!(await operatorToken().catch(() => undefined))) {
    if (child.exitCode !== null) throw new Error(`Keycloak did not start:\n${(await child).all}`);
    await new Promise((resolve) => setTimeout(resolve, 500));
  }

  /** A GET of the realm's admin API or, with a body, a POST. */
  async function admin(path: string, body?: object) {
    const response = await fetch(`${origin}/admin/realms/acle/${path}`, {
      method: body ? 'POST' : 'GET',
      headers: {
        authorization: `Bearer ${await operatorToken()}`,
        'content-type': 'application/json',
      },
      body: JSON.stringify(body),
    });
    if (!response.ok) throw new Error(`${path}: ${response.status} ${await response.text()}`);
    return body ? undefined : response.json();
  }
  const issuer = `${origin}/realms/acle`;
  return { issuer, admin, grant: (form: Record<string, string>) => grant(issuer, form) };
}

async function grant(issuer: string, form: Record<string, string>) {
  const body = new URLSearchParams(form);
  const response = await fetch(`${issuer}/protocol/openid-connect/token`, { method: 'POST', body });
  if (!response.ok) throw new Error(`${response.status} ${await response.text()}`);
  return response.json();
}
