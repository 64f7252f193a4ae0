import { randomId } from '../../src/core/json/digest.js';
import { digestKey } from '../audit/keyed.js';
import { Approvals } from '../calls/approvals.js';
import { Calls } from '../calls/calls.js';
import type { ApprovalOptions } from '../calls/questions.js';
import { CallRecord } from '../calls/record.js';
import { Relay, type RelayOptions } from '../calls/relay.js';
import { Requests } from '../calls/requests.js';
import { Tasks } from '../calls/tasks.js';
import type { Replica } from '../fleet/replica.js';
import type { GateParts } from '../http/conversation.js';
import type { InstanceOptions } from '../instances/instance.js';
import { describeToolsApart, type PathOptions } from '../instances/permissions.js';
import { Pool } from '../instances/pool.js';
import type { Roles } from './roles.js';

export interface AssemblyOptions
  extends
    Pick<
      GateParts,
      'trust' | 'checkManifest' | 'checkPolicy' | 'tracer' | 'flows' | 'plainHost' | 'userSecrets'
    >,
    Omit<InstanceOptions, 'trust' | 'attestation' | 'launchKey' | 'newId'> {
  readonly roles: Roles;
  readonly notify: ApprovalOptions['notify'];
  readonly reloads: boolean;
  readonly vars: PathOptions['vars'];
  readonly replica: Replica | undefined;
}

/** Builds the parts of one server's gate, and hands each what it uses. */
export function assembleParts(options: AssemblyOptions): GateParts {
  const { trust, audit, log, trafficLog, limits, replica, checkManifest, checkPolicy, tracer } =
    options;
  const { source, secrets, routing, vars, isolation, shareInstances } = options;
  const { attestation, issuer, receiptKey, endorsements } = options.roles;
  const serving = { trust, audit, log, userSecrets: options.userSecrets };

  const tasks = new Tasks(trust, limits, shareInstances);
  const onTask: RelayOptions['onTask'] = (from, message, via) => tasks.notified(from, message, via);
  const relay = new Relay({ ...serving, shareInstances, onTask });

  const paths = { manifest: trust.signed.manifest, source, isolation, vars };
  const apart = describeToolsApart(paths);
  if (apart !== undefined) trafficLog.info(apart);
  const instances: InstanceOptions = {
    ...serving,
    source,
    secrets,
    routing,
    limits,
    isolation,
    shareInstances,
    attestation,
    trafficLog,
    newWatch: options.newWatch,
    launchKey: digestKey(receiptKey, 'launch'),
    newId: () => replica?.newId() ?? randomId(),
  };
  const pool = new Pool({ instances, paths, clock: trust.clock, checkManifest }, relay);

  const openRecord = CallRecord.opener({
    trust,
    audit,
    receiptKey,
    endorsement: endorsements[0],
    approvalOf: (lease) => approvals.byLease.get(lease),
  });
  const calls = new Calls({
    ...serving,
    relay,
    shareInstances,
    limits,
    pool,
    tasks,
    openRecord,
    replica,
  });
  const requests = new Requests({ ...serving, reloads: options.reloads }, pool, tasks, relay);
  const approvals = new Approvals({
    url: trust.urls[0],
    clock: trust.clock,
    seconds: limits.approvalSeconds,
    audit,
    log: trafficLog,
    shared: replica?.approvals,
    notify: options.notify,
  });
  return {
    ...serving,
    pool,
    calls,
    tasks,
    requests,
    approvals,
    issuer,
    flows: options.flows,
    plainHost: options.plainHost,
    checkManifest,
    checkPolicy,
    tracer,
    trafficLog,
  };
}
