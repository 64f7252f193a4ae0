import { Flags } from '@oclif/core';

import { useProxy } from '../../core/http/proxy.js';

/** It takes effect as it is parsed, for every request of the process. */
export const proxyFlag = {
  proxy: Flags.string({
    helpValue: 'URL',
    description: 'An HTTP proxy, in place of HTTPS_PROXY and HTTP_PROXY. NO_PROXY still holds.',
    parse: (url) => {
      useProxy(url);
      return Promise.resolve(url);
    },
  }),
};
