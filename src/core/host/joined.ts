import { Type } from '@sinclair/typebox';

import { Records } from '../storage/records.js';

/** What `acle join` has settled for a server, by its URL. */
export const joined = new Records(
  ['joined'],
  Type.Object({
    url: Type.String(),
    /** Of its manifest. */
    name: Type.String(),
    follow: Type.Boolean(),
    /** The URL whose stored login is good for this server too. */
    login: Type.Optional(Type.String()),
  }),
);
