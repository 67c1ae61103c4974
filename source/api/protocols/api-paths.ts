/** The conventional path of each API. */
export const apiPaths = {chat: '/v1/chat/completions', messages: '/v1/messages', responses: '/v1/responses'};

/** HTTP statuses with which a server indicates that it does not implement an API. */
export const unsupportedApiStatuses = [404, 405, 501];
