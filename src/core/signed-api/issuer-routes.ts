import { Type } from '@sinclair/typebox';

import { Application } from '../lease/request.js';
import { ServiceRoute } from './route.js';

export const ISSUE = new ServiceRoute(
  '/v1/lease',
  "Apply for a lease with the caller's access token and an appraisal. The lease is a JWS.",
  Application,
  Type.Object({ lease: Type.String() }),
);
